"""A fork server imports this, so that its compile processes start with Triton's slow first steps done."""

from explorer.backends.triton import builds as builds
from explorer.backends.triton.internals import prepare_compiles

prepare_compiles()
