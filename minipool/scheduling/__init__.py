"""Which job runs where, and when: matching, planning with backfill, and the replay of traces."""
