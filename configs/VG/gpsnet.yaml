_BASE_: [motifs.yaml, ../options/gpsnet.yaml]
OUTPUT_DIR: output/VG/gpsnet
