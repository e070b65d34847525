"""Making models: training, compiling with Tracr, importing, saving and loading."""
