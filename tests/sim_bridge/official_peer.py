"""Run by the official client's own interpreter: saves what it gets from a server."""

import sys

import airsim
import numpy as np

from gela_sim_bridge.airsim.images import ImageRequest, ImageType
from gela_sim_bridge.airsim.official import OfficialClient
from gela_sim_bridge.pose import Pose

port, out = int(sys.argv[1]), sys.argv[2]
client = airsim.VehicleClient("127.0.0.1", port, timeout_value=60)
client.confirmConnection()
client.simSetVehiclePose(airsim.Pose(airsim.Vector3r(10, -20.5, -31), airsim.to_quaternion(0, 0, 0.7)), True, "Drone_2")
pose, camera = client.simGetVehiclePose("Drone_2"), client.simGetCameraInfo("front_0", "Drone_2")
saved = {
    "pose": [*pose.position.to_numpy_array(), airsim.to_eularian_angles(pose.orientation)[2]],
    "other_pose": client.simGetGroundTruthKinematics("Drone_1").position.to_numpy_array(),
    "camera": [*camera.pose.position.to_numpy_array(), camera.fov],
    "vehicles": client.listVehicles(),
    "collided": client.simGetCollisionInfo("Drone_2").has_collided,
    "single": np.frombuffer(client.simGetImage("front_0", airsim.ImageType.Scene, "Drone_2"), np.uint8),
}
for kind in range(4):
    forms = {"raw": (False, False), "png": (False, True), "float": (True, False)}
    replies = client.simGetImages([airsim.ImageRequest("front_0", kind, *flags) for flags in forms.values()], "Drone_2")
    for form, reply in zip(forms, replies, strict=True):
        saved[f"{form}_{kind}"] = (
            airsim.get_pfm_array(reply) if form == "float" else np.frombuffer(reply.image_data_uint8, np.uint8)
        )

back_end = OfficialClient("127.0.0.1", port)
back_end.set_pose("Drone_1", Pose(10, -20.5, -31, 0.7))
requests = [ImageRequest("front_0", ImageType.SCENE), ImageRequest("front_0", ImageType.DEPTH_PERSPECTIVE, True)]
colour, depth = back_end.images("Drone_1", requests)
saved |= {"back_end_colour": colour.data, "back_end_depth": depth.data, "back_end_pose": depth.taken_at}
back_end.close()

drone = airsim.MultirotorClient("127.0.0.1", int(sys.argv[3]), timeout_value=60)
states = [drone.getMultirotorState()]
drone.enableApiControl(True)
saved["armed"] = drone.isApiControlEnabled() and drone.armDisarm(True)
facing = airsim.YawMode(is_rate=False, yaw_or_rate=90)
for manoeuvre in (
    drone.takeoffAsync,
    lambda: drone.moveToPositionAsync(1, -2, -10, 3, yaw_mode=facing),
    lambda: drone.rotateToYawAsync(-30),
    lambda: drone.moveByVelocityAsync(0, 0, 0, 1),
    drone.hoverAsync,
):
    manoeuvre().join()
    states.append(drone.getMultirotorState())
far = drone.moveToPositionAsync(1, -2, -9000, 1)
drone.cancelLastTask()
saved["cancelled"] = not far.get()
drone.enableApiControl(False)
saved["released"] = not drone.isApiControlEnabled()
saved["landed"] = [state.landed_state == airsim.LandedState.Landed for state in states]
moving = [state.kinematics_estimated for state in states]
saved["flown"] = [[*each.position.to_numpy_array(), airsim.to_eularian_angles(each.orientation)[2]] for each in moving]
np.savez(out, **saved)
