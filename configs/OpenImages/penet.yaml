_BASE_: [../VG/penet.yaml, base.yaml]
OUTPUT_DIR: output/OpenImages/penet
