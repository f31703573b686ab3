"""Classify an existing file relative to the result that would be written to its path."""

import os
from enum import Enum

from cnncli.core.signatures import format_signature
from cnncli.pipeline.records.fingerprints import UNVERIFIED, InputFingerprint, is_same_fingerprint
from cnncli.pipeline.records.journal import Record
from cnncli.pipeline.records.settings import Settings


class OutputStatus(Enum):
    """Each value completes a sentence that starts with the file's name."""

    CURRENT = "is this input's result, as the input and the settings are now"
    OUTDATED = "is this input's result, by this command"
    EDITED = "was changed since cnn wrote it"
    OTHER_INPUT = "is the result of another input"
    OTHER_COMMAND = "is the result of another command"
    OTHER_EDITED = "is another result, and was changed since cnn wrote it"
    UNKNOWN = "exists, and cnn has no record of writing it"
    UNVERIFIED = "is from cnn 0.2.0 or earlier, which did not record whether it was edited"
    UNVERIFIED_CURRENT = "is from cnn 0.2.0 or earlier, and may have been edited"
    LINK = "is a link to another file"


def is_record_current(record: Record, fingerprint: InputFingerprint, settings: Settings) -> bool:
    return settings.has_key(record.settings) and (
        is_same_fingerprint(record.input_signature, fingerprint.signature)
        or is_same_fingerprint(record.input_digest, fingerprint.digest)
    )


def has_current_signatures(
    records: list[Record], file_stat: os.stat_result, fingerprint: InputFingerprint, settings: Settings
) -> bool:
    """Compare only stat signatures, which is enough to keep a file, but never to replace one."""
    signatures = fingerprint.key, fingerprint.signature, format_signature(file_stat)
    return fingerprint.path is not None and any(
        (record.input_key, record.input_signature, record.result_signature) == signatures
        and settings.has_key(record.settings)
        for record in records
    )


def get_output_status(
    digest: str,
    file_stat: os.stat_result,
    records: list[Record],
    fingerprint: InputFingerprint,
    settings: Settings,
) -> tuple[OutputStatus, Record | None]:
    """Classify a file by its `digest`. If it is current, also return its record with updated signatures."""
    if not records:
        return OutputStatus.UNKNOWN, None
    # A power failure can leave an empty file. That is not an edit, and replacing it loses nothing.
    matching = [
        record
        for record in records
        if is_same_fingerprint(record.result_digest, digest) or file_stat.st_size == 0
    ]
    by_command = [record for record in matching or records if settings.has_command(record.command)]
    by_input = [
        record
        for record in by_command
        if is_same_fingerprint(record.input_key, fingerprint.key)
        or is_same_fingerprint(record.input_digest, fingerprint.digest)
    ]
    if not matching and records[0].result_digest == UNVERIFIED:
        is_current = by_input and settings.has_key(records[0].settings)
        return OutputStatus.UNVERIFIED_CURRENT if is_current else OutputStatus.UNVERIFIED, None
    if not matching:
        return OutputStatus.EDITED if by_input else OutputStatus.OTHER_EDITED, None
    if not by_input:
        return OutputStatus.OTHER_INPUT if by_command else OutputStatus.OTHER_COMMAND, None
    for record in by_input:
        if record.result_digest == digest and is_record_current(record, fingerprint, settings):
            renewed = record._replace(
                input_key=fingerprint.key,
                input_signature=fingerprint.signature,
                result_signature=format_signature(file_stat),
            )
            return OutputStatus.CURRENT, renewed
    return OutputStatus.OUTDATED, None
