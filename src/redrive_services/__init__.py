"""Four complete services that are built on redrive's public interface alone."""
