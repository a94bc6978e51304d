"""Bindings that several tests set up."""

from tenon import OrtValue


def bind(session, feed, device):
    binding = session.io_binding()
    values = {
        name: OrtValue.ortvalue_from_numpy(array.copy(), device) for name, array in feed.items()
    }
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    return binding, values


def bind_cache_in_place(session, case, device):
    binding, values = bind(session, case.feed, device)
    binding.bind_cpu_input("total_sequence_length", case.feed["total_sequence_length"])
    binding.bind_output("output", device)
    binding.bind_ortvalue_output("present_key", values["past_key"])
    binding.bind_ortvalue_output("present_value", values["past_value"])
    return binding, values
