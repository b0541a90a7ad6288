"""The Python calls. Each turns keywords into settings and hands them to the layer below."""

from reco.api.computing import similar as similar
from reco.api.generating import generate as generate
from reco.api.inspecting import open as open
from reco.api.inspecting import split as split
from reco.api.job_files import run as run
from reco.api.serving import publish as publish
from reco.api.serving import pull as pull
from reco.api.summing import recommend as recommend
from reco.api.summing import suggest as suggest
