"""Adapters of Dynamo. They are applied when the "tpu" backend of `torch.compile` is first asked for."""
