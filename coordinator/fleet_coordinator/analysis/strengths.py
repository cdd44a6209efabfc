"""How much a rule's evidence counts."""

# The share of the gap that a finding's hotspots must hold.
SUPPORT = 0.3
# How far the evidence singles out the mechanism: it differs between the sides and explains the hotspots; it is a
# symptom that other mechanisms have too; or it is seen, with nothing about it that differs.
DIRECT, SYMPTOM, HINT = 1.0, 0.7, 0.35
