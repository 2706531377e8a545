"""Ways of training: one file each, and one line in this table."""

from nearkin.methods.supervised import Supervised

METHODS = {"supervised": Supervised}
