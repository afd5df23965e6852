"""The processes of an MPI job."""
