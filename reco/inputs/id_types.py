from reco.inputs.observations import seen as seen
from reco.inputs.observations import settle as settle
