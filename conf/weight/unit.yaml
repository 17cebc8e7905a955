# All samples have equal weight, so only the advantage's sign matters
name: unit
