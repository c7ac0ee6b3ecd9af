"""CaCao (Yu et al., ICCV 2023): a prompted language model labels unannotated pairs."""
