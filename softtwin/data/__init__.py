"""Reading and writing recordings, and importing a lab's own logs."""

from softtwin.data.recording import Header, Recording, RecordingWriter, finish_recording, write_recording

__all__ = ["Header", "Recording", "RecordingWriter", "finish_recording", "write_recording"]
