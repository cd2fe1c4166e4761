//! The catalog, the models on this machine, and downloads.
