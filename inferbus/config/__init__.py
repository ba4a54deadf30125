"""Settings, declared once. Flags, variables and the reference page are derived from them."""

from inferbus.config.load import load_config
from inferbus.config.settings import Config, KafkaSettings, ModelSettings, Topics

__all__ = ["Config", "KafkaSettings", "ModelSettings", "Topics", "load_config"]
