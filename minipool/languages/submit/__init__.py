"""The submit language: a description goes in, job ads under HTCondor's names come out."""
