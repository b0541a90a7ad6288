"""Options that decide the model of `reco fit`."""

from dataclasses import dataclass

from reco.config.list_rules import Seen
from reco.config.reading import MembershipFormat, RowFilter, column_option, features_option
from reco.config.rules import CatalogueFile
from reco.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Fit(CatalogueFile, Seen, RowFilter, MembershipFormat):
    weight_column: str | None = column_option("Weight of each row. Repeated rows add up.")
    features: tuple[str, ...] | None = features_option(
        "The columns of --items whose words describe an item."
    )

    def check(self) -> None:
        super().check()
        if self.features and not self.items:
            raise InputError("--features needs --items, the file that has its columns.")
        if self.event_column and not self.event_weights:
            raise InputError(
                "--event-column needs --event-weights, such as view=1,purchase=5. To choose rows, "
                "use --where."
            )
