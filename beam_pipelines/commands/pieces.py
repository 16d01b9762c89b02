"""`tokenbeam pieces`."""

from transforms import storage
from transforms.job import PiecesJob
from transforms.steps import apply_pieces
from transforms.writer import cleaning_up

from ..display.terminal import counted, print_result, print_status
from ..errors import Interrupted, JobFailed
from ..runners.launch import UNSHARED_OUTPUT, check_launch, connect, execute, new_pipeline
from ..runners.options import Settings


def pieces(
    input_dir: str, output_dir: str, model: str, file_name: str | None, overwrite: bool, settings: Settings
) -> None:
    input_dir, output_dir = storage.absolute(input_dir), storage.absolute(output_dir)
    storage.require_writable(output_dir)
    (input_dir,) = storage.pinned([input_dir], {})
    options = settings.beam_options()
    check_launch(options, settings, [input_dir, output_dir])
    job, listing = PiecesJob.plan(input_dir, output_dir, model, file_name, overwrite)
    files = listing.files
    if passing_over := listing.passing_over():
        print_status(passing_over)
    connect(options, settings, [output_dir])
    pipeline = new_pipeline(options, settings, sum(file.size for file in files), runs_python=False)
    apply_pieces(pipeline, job)
    try:
        if not execute(pipeline, settings):
            return
    except KeyboardInterrupt:
        raise Interrupted("Stopped. Every file that was written is whole.") from None
    if not storage.traits(output_dir).is_shared:
        for path in map(job.output_path, files):
            if not storage.stat(path):
                raise JobFailed(f"The job has ended, but {path} is not there. {UNSHARED_OUTPUT}")
    with cleaning_up(job.scratch):
        storage.delete_tree(job.scratch)
    print_result(f"Wrote {counted(len(files), 'file')} to {output_dir}")
