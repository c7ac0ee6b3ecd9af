_BASE_: [motifs.yaml, ../options/transformer.yaml]
OUTPUT_DIR: output/VG/transformer
