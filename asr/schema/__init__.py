"""Every setting's name, type and range. `conf/` holds their values and says what each does."""

from asr.schema.check import check_settings, refuse_key, refuse_value
from asr.schema.effects import check_effects
from asr.schema.settings import SCHEMAS

__all__ = ["SCHEMAS", "check_effects", "check_settings", "refuse_key", "refuse_value"]
