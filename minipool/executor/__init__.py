"""Python functions as jobs. Pickles are opened only in the job and in the client."""
