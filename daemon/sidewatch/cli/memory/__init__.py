"""The commands under `sidewatch memory`: their options, their plans and what they print."""
