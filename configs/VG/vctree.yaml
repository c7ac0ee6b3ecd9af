_BASE_: [motifs.yaml, ../options/vctree.yaml]
OUTPUT_DIR: output/VG/vctree
