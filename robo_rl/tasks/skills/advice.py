"""What each limit says of a skill that misses it. Causes come before their effects."""

from robo_rl.trials.advice import FOR_STRESS, Advice

LOOK = "see where with `robo-rl inspect CLIP --robot ROBOT`, and cut that part or play it slower"
LONGER = "go on with --resume and a higher --ppo.most-iterations"
FOR_TRACKING = {
    "torque_saturation": Advice("the clip asks for more torque than the motors have", LOOK),
    "joint_speed": Advice("the clip is too fast for the motors", LOOK),
    "success_bound": Advice("a part of the clip needs more practice, or is beyond the robot", LONGER),
    "body_error": Advice("the clip needs more practice, or its frame rate is wrong", LONGER),
    "drift": Advice("the clip's feet slide, or its flights are longer than a jump can be", LONGER),
    "heading_error": Advice("the clip turns on sliding feet", "train with --rewards.attitude twice as strong"),
    "limit_hits": Advice("the clip keeps a joint at its end stop", "train with --rewards.near-limits twice as strong"),
    **dict.fromkeys(
        ("foot_impact", "foot_force"), Advice("it lands hard", "train with --rewards.landing twice as strong")
    ),
    "chatter": FOR_STRESS["chatter"],
}
SLOWER = "train with a lower --target-speed"
FOR_RISING = {
    "success_bound": Advice("it has not found a way up from every pose", f"{LONGER}, or try another --seed"),
    "torque_saturation": FOR_STRESS["torque_saturation"],
    **dict.fromkeys(("joint_speed", "base_spin"), Advice("it throws itself over", SLOWER)),
    "body_force": Advice("it drops onto a limb", "train with --rewards.knock twice as strong"),
    "limit_hits": Advice("it rests on a joint's end stop", "train with --rewards.near-limits twice as strong"),
    "standing_speed": Advice("it sways once it is up", "train with --rewards.still twice as strong"),
}
