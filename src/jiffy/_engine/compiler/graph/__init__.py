"""The first stage: a graph of operations, simplified, with the nodes to store chosen."""
