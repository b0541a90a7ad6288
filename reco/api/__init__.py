"""The Python calls. Each turns keywords into settings and hands them to the layer below."""

from reco.api.generating import generate as generate
from reco.api.inspecting import open as open
