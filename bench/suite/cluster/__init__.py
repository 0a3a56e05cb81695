"""Two poolers behind HAProxy and in front of Patroni, through the events of a cluster's life."""
