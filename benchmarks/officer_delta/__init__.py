"""The officer-delta service beside a Spring Kafka listener."""
