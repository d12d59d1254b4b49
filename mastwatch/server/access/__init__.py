"""Who is calling, and what they may do.

`identity` turns a token or a proxy's headers into a `Caller`. `middleware` checks that the caller has the role that the
route needs, and works out for which services. The route then gets a store that `store.scoping` limits to those
services.
"""
