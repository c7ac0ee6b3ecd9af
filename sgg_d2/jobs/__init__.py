"""What `sgg-d2 predict` does with many photos or a video: run them, and write the results."""
