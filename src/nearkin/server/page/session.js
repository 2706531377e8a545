// What the server says of itself, and what the token may do.

import { get } from "./api.js";

const ROLES = ["ask", "enrol", "admin"];

/** The latest reply of GET /info. */
export const info = {};

export const readInfo = async () => Object.assign(info, (await get("info")).body);

export const may = (role) => ROLES.indexOf(info.role) >= ROLES.indexOf(role);
