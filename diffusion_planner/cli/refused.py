"""Flags of tier4/Diffusion-Planner that have no meaning here, each with the reason."""

CONVERT = {"cpp_binary_path": "conversion needs no compiled converter; leave the flag out"}

_SIZES = (
    "future_len time_len agent_num agent_state_dim predicted_neighbor_num static_objects_num "
    "static_objects_state_dim lane_num lane_len route_num route_len polygon_num polygon_len "
    "line_string_num line_string_len"
)

TRAIN = {
    **dict.fromkeys(_SIZES.split(), "array sizes are the Autoware node's, and padding is free"),
    "encoder_mixer_depth": "this network has no mixer; see --preset",
    "port": "`train` finds a free port itself, and torchrun has --master_port",
}
