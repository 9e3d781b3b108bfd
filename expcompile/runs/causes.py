"""Moved to expcompile.diagnosis.logs."""

from expcompile.diagnosis.logs import state_in_log as state_in_log
from expcompile.diagnosis.logs import tail as tail
