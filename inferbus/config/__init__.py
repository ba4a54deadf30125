"""Settings, declared once. Flags, variables and the reference page are derived from them."""

from inferbus.config.forwarder import ModelSettings
from inferbus.config.load import load_config
from inferbus.config.settings import Config, KafkaSettings
from inferbus.config.step import StepSettings
from inferbus.config.topics import Topics

__all__ = ["Config", "KafkaSettings", "ModelSettings", "StepSettings", "Topics", "load_config"]
