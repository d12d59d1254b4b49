"""Who is calling, and what they may do.

`identity` turns a token or a proxy's headers into a `Caller`. `middleware` checks the caller's role for the route,
and notes the scope in which they hold it. The route then gets a store that `store.scoping` limits to that scope.
"""
