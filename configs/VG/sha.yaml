_BASE_: [motifs.yaml, ../options/sha.yaml]
OUTPUT_DIR: output/VG/sha
