"""Cluster mode: receivers publish spans to a broker's partitions, and workers analyse them.

The broker assigns each partition to one worker. The store refuses writes from a partition's previous owner.
"""
