"""What a model's file says about itself."""

from dataclasses import dataclass


@dataclass
class ModelMetadata:
    """What a file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    #: 2^63 - 1 if the file states none.
    version: int
    custom_metadata_map: dict[str, str]
