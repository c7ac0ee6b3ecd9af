"""Contexts: they label the objects and let them inform one another."""

from sgg_d2.modeling.context.base import CONTEXTS, Context, ContextOutput
from sgg_d2.modeling.context.motifs import MotifsContext
from sgg_d2.modeling.context.plain import PlainContext

__all__ = ["CONTEXTS", "Context", "ContextOutput", "MotifsContext", "PlainContext"]
