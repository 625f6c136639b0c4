"""`minipool doctor`: finds what will puzzle a pool's users, before a job runs into it.

It runs in the client, on the ads and the stored configuration, and changes nothing in the pool.
`checks.examine` is the way in.
"""
