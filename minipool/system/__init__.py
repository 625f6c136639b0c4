"""The operating system as minipool uses it: the home, files, hosts, accounts and processes."""
