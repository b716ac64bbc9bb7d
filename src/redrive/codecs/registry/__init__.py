"""What the Avro, Protobuf and JSON Schema codecs share to use a Confluent schema registry."""
