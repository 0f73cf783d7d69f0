"""How a job says which way its activations go between processes."""

DIRECT = "straight from device memory"
STAGED = "through pinned CPU memory"

# UCX then prints the protocol that it chose for each kind and size of message, and its troubles.
UCX_REPORTS = {"UCX_PROTO_INFO": "y", "UCX_LOG_LEVEL": "warn"}
