"""What the schedd knows: jobs, attempts and claims, and the rules that read them."""
