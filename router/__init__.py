"""A CloudEvents router: a kernel that knows no protocol, and ports that each know one.

It follows L. Basig and F. Lazzaretti, "Reliable Messaging using the CloudEvents Router", 2021.
A port of your own imports `tbus.router.port`.
"""

NEEDS_EXTRA = "needs the router extra: pip install '.[router]' in the project"
