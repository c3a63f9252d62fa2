"""Sequential patterns and rules, and the groups that support a sequence."""

from functools import partial

from mql.data.files.tables import sequences_query
from mql.plan.declaration import Declaration
from mql.plan.loading import SEQUENCE_OPTIONS, load_table
from mql.plan.patterns.miner import CONFIDENCE, PATTERN_OPTIONS
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.statements.sequences.events import GAP_OPTIONS
from mql.statements.sequences.patterns import FindSequenceBaskets, MineSequences
from mql.statements.sequences.rules import MineSequenceRules

_OPTIONS = [*(option for option in PATTERN_OPTIONS if option.name != "BINS"), *GAP_OPTIONS]

DECLARATIONS = [
    Declaration("mine_sequences", MineSequences, _OPTIONS),
    Declaration("mine_rules", MineSequenceRules, [*_OPTIONS, CONFIDENCE]),
    Declaration("find_baskets", FindSequenceBaskets, [*GAP_OPTIONS, *SAMPLE_OPTIONS]),
    Declaration("load_sequences", partial(load_table, sequences_query), SEQUENCE_OPTIONS),
]
