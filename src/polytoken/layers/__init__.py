"""The parts of a Transformer block. They know no domain."""
