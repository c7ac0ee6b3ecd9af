#!/usr/bin/env bash
# Train on two nodes until done, however often the time runs out: sbatch examples/slurm.sh
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=32
#SBATCH --time=04:00:00 --signal=TERM@120 --requeue --open-mode=append

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export DIST_URL="tcp://$first:$((20000 + SLURM_JOB_ID % 10000))"

# The quotes leave SLURM_NODEID to each node, and exec lets the signal reach the launcher.
srun bash -c 'exec python tools/train_net.py --config-file VG/hp_motifs --resume \
    --num-gpus 4 --num-machines "$SLURM_NNODES" --machine-rank "$SLURM_NODEID" \
    --dist-url "$DIST_URL" OUTPUT_DIR output/hp_motifs'
status=$?

if [ "$status" -eq 143 ]; then  # it has saved its step
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
