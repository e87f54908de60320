"""A session's network: a namespace with no way out, and the gateway that carries what is allowed.

Read it in this order: `namespace`, `gateway` (where a connect is decided), `flow`, `connections`, `routes`,
`dial` and `host_check`; then DNS in `resolver`; then inspected hosts in `inspector`, `http_peer` and
`credentials`. What only carries bytes, or makes a server reachable, is in `warden.network`.

Trusts: the kernel's network namespaces, the run's `NetworkPolicy`, and the host's resolver and proxy. It
trusts no byte from a run or from a server.
Guarantees: the namespace has only loopback, so whatever leaves it does so over a TCP connection that this
package made on the host's side. If the gateway fails, nothing leaves.
"""
