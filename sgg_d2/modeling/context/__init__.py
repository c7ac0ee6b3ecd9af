"""Contexts: they label the objects and let them inform one another."""

from sgg_d2.modeling.context.base import CONTEXTS, Context, ContextOutput
from sgg_d2.modeling.context.gpsnet import GPSNetContext
from sgg_d2.modeling.context.motifs import MotifsContext
from sgg_d2.modeling.context.plain import PlainContext
from sgg_d2.modeling.context.rivals import RivalsContext
from sgg_d2.modeling.context.sha import SHAContext
from sgg_d2.modeling.context.transformer import TransformerContext
from sgg_d2.modeling.context.vctree import VCTreeContext

__all__ = [
    "CONTEXTS",
    "Context",
    "ContextOutput",
    "GPSNetContext",
    "MotifsContext",
    "PlainContext",
    "RivalsContext",
    "SHAContext",
    "TransformerContext",
    "VCTreeContext",
]
