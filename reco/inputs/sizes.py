from reco.inputs.batches import BATCH_BYTES as BATCH_BYTES
from reco.inputs.batches import cuts as cuts
from reco.inputs.batches import value_bytes as value_bytes
